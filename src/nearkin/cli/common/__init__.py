"""What the commands share.

``command``, ``console`` and ``options`` load nothing but click, and are imported at the top of a
command's file. ``tables``, ``cases`` and ``training`` load the library, and are imported inside the
command's function.
"""
