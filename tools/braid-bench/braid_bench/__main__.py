"""braid-bench: runs named suites beside the peers, and writes a table, JSON and a chart."""

import argparse
import fnmatch
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from braid_bench.lengths import read_batches
from braid_bench.suites import Suite, load_suites


def parse_arguments(suites: dict[str, Suite]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="braid-bench",
        description=__doc__.split(": ")[1].capitalize(),
        epilog="suites:\n" + "\n".join(f"  {s.name:19}{s.summary}" for s in suites.values()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="default: attention gemm-chain")
    add("--shapes", nargs="+", metavar="NAME", help="run only these shapes, numbers or patterns")
    add("--subjects", nargs="+", metavar="NAME", help="run only these of Braid's variants")
    add("--peers", nargs="*", metavar="NAME", help="run only these peers")
    add("--threads", nargs="+", type=int, default=[1, 2], metavar="N", help="default: 1 2")
    add("--seconds", type=float, help="timing for each contender, in most suites 0.25")
    add("--target", default="host", help="the CPU to compile for")
    add("--output", type=Path, default=Path("braid-bench-results"), metavar="FOLDER")
    add("--models", type=Path, metavar="FOLDER", help="exported models, default OUTPUT/models")
    add("--lengths", nargs="+", type=Path, metavar="FILE", help="data sets for the ragged suites")
    add("--install-peers", action="store_true", help="first pip-install what the suites need")
    arguments = parser.parse_args()

    arguments.suites = arguments.suites or ["attention", "gemm-chain"]
    arguments.models = arguments.models or arguments.output / "models"
    require_known(parser, "suite", arguments.suites, list(suites))
    chosen = arguments.suites = [suites[name] for name in arguments.suites]
    if arguments.lengths:
        try:
            lengths = read_batches(arguments.lengths)
        except (ValueError, OSError) as error:
            parser.error(str(error))
        shapes = {name: [len(batch)] for name, batch in lengths.items()}
        chosen[:] = [
            replace(x, shapes=shapes, lengths=lengths) if x.takes_lengths else x for x in chosen
        ]
    known = [x for suite in chosen for x in suite.shapes]
    if arguments.shapes:
        arguments.shapes = [x for name in arguments.shapes for x in expand(name, known)]
    require_known(parser, "shape", arguments.shapes, known)
    require_known(parser, "subject", arguments.subjects, [x for s in chosen for x in s.subjects])
    peers = [x for suite in chosen for x in suite.baselines + suite.beside]
    require_known(parser, "peer", arguments.peers, peers)
    if min(arguments.threads) < 1 or (arguments.seconds is not None and not arguments.seconds > 0):
        parser.error("--threads and --seconds must be positive")
    return arguments


def expand(name: str, known: list[str]) -> list[str]:
    """The shapes that a pattern matches, or the one of a sweep that has this number."""
    return fnmatch.filter(known, f"{name}-*" if name.isdigit() else name) or [name]


def require_known(
    parser: argparse.ArgumentParser, kind: str, names: list[str] | None, known: list[str]
) -> None:
    for name in names or []:
        if name not in known:
            parser.error(f"unknown {kind} '{name}'; choose from {', '.join(dict.fromkeys(known))}")


def narrow(suite: Suite, arguments: argparse.Namespace) -> Suite:
    shapes, subjects, peers = arguments.shapes, arguments.subjects, arguments.peers
    return replace(
        suite,
        seconds=arguments.seconds or suite.seconds,
        subjects=[name for name in suite.subjects if subjects is None or name in subjects],
        shapes={k: v for k, v in suite.shapes.items() if shapes is None or k in shapes},
        baselines=[name for name in suite.baselines if peers is None or name in peers],
        beside=[name for name in suite.beside if peers is None or name in peers],
    )


def install_peers(suites: list[Suite]) -> None:
    models = any(suite.workload.endswith(("model", "sentences")) for suite in suites)
    path = Path(__file__).parents[1] / f"requirements{'-models' if models else ''}.txt"
    # The build's environment has no pip of its own.
    command = ["python3", "-m", "pip", "--python", sys.executable, "install", "-r", str(path)]
    if subprocess.run(command, check=False).returncode:
        sys.exit(f"braid-bench: error: could not install {path}")


def main() -> None:
    arguments = parse_arguments(load_suites())
    suites = [narrow(suite, arguments) for suite in arguments.suites]
    if arguments.install_peers:
        install_peers(suites)
    try:
        # Only now, so that --help and --install-peers work without NumPy.
        from braid_bench.runner import Settings, run_suites

        settings = Settings(arguments.threads, arguments.target, arguments.output, arguments.models)
        run_suites([suite for suite in suites if suite.shapes and suite.subjects], settings)
    except ModuleNotFoundError as error:
        sys.exit(
            f"braid-bench: error: the Python package '{error.name}' is missing. Run again with "
            "--install-peers, or set BRAID_PYTHON to an interpreter that has it."
        )
    except (RuntimeError, OSError) as error:
        sys.exit(f"braid-bench: error: {error}")


if __name__ == "__main__":
    main()
