"""What the commands share. None of it loads a numerical library until a command runs.

``command`` declares a command and turns its failures into messages; ``options`` and ``cluster``
hold the shared options; ``outputs`` keeps an output from replacing the wrong file; ``tables``
writes a table, ``console`` prints, and ``wording`` puts a message's remedy as options.
"""
