"""The compiler's process: reads the arguments of `_native.compile`, and writes its result.

It is run as a script, so that it starts without NumPy and the rest of the package.
"""

import importlib.machinery
import importlib.util
import marshal
import os
import sys


def main() -> None:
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
