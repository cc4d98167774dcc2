"""What the commands share.

``command``, ``console``, ``options`` and ``cluster`` load nothing but click, and are imported at
the top of a command's file. The others load the library, and are imported inside its function.
"""
