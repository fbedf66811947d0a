"""The compiler's process: reads the arguments of `_native.compile`, and writes its result.

It is run as a script, so that it starts without NumPy and the rest of the package.
"""

import ctypes
import importlib.machinery
import importlib.util
import marshal
import os
import sys

_PR_SET_PDEATHSIG, _SIGKILL = 1, 9


def main() -> None:
    # Nobody would read the result of a parent that has died. If that has happened already, the
    # write fails.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(_SIGKILL))
    os.write(1, b"\0")
    loader = importlib.machinery.ExtensionFileLoader("_native", sys.argv[1])
    native = importlib.util.module_from_spec(
        importlib.machinery.ModuleSpec("_native", loader, origin=sys.argv[1])
    )
    loader.exec_module(native)
    with open(os.dup(1), "wb") as result:
        os.dup2(2, 1)
        marshal.dump(native.compile(*marshal.loads(sys.stdin.buffer.read())), result)


if __name__ == "__main__":
    main()
