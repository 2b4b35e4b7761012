import sys

from sassdiff.ci import steps
from sassdiff.cli.main import run_with_error_handling

sys.exit(
    run_with_error_handling(
        {
            "resolve": steps.resolve_range,
            "compare": steps.compare_range,
            "comment": steps.post_comment,
            "gate": steps.apply_gate,
        }[sys.argv[1]]
    )
)
