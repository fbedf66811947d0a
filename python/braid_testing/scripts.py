"""Kernels whose chains a transform script schedules."""

from braid_testing.kernel import DEFAULT_TARGET, Kernel

_SCRIPT = """
!op = !transform.any_op
module @script attributes {sym_visibility = "private", transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%module: !op {transform.readonly}) {
    %function = transform.structured.match ops{["func.func"]} in %module : (!op) -> !op
    %same, %chains = transform.braid.form_chains %function : (!op) -> (!op, !op)
    STEPS
    transform.yield
  }
}
"""


def schedule(text: str = "") -> str:
    """The step that gives `%scheduled` the schedule `text`, or else the planner's."""
    return f"%scheduled = transform.braid.schedule %chains {text and 'with'} {text} : (!op) -> !op"


def scripted(source: str, *steps: str, target: str = DEFAULT_TARGET) -> Kernel:
    """Forms the `%chains` of `source`, applies `steps` to them, and compiles the result."""
    script = _SCRIPT.replace("STEPS", "\n".join(steps))
    return Kernel(source + script, target, ["--transform-interpreter", "--symbol-dce"])
