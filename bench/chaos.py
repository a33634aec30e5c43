"""The long chaos run: `python -m bench.chaos`. It exits non-zero if a promise was broken or a case never came up."""

import argparse
import json
import sys
import tempfile

from tests.support.chaos import CLIENTS, MODES, run_chaos


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=10_000, help="calls and chains that the clients want done")
    parser.add_argument("--faults", type=int, default=40, help="how many times something is killed")
    parser.add_argument("--minutes", type=float, default=60, help="begin no job after this long")
    parser.add_argument("--replicas", action="store_true", help="two gateways and two workers on PostgreSQL")
    parser.add_argument("--workflows", choices=MODES, default="always", help="`mixed` is for replicas")
    parser.add_argument("--clients", type=int, default=CLIENTS)
    parser.add_argument("--plain", type=float, default=0, help="the share of jobs that are surely one unguarded call")
    parser.add_argument("--keep", metavar="DIR", help="a new folder in which to leave the logs and data")
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory(prefix="chaos-") as scratch:
        verdict = run_chaos(options.pop("keep") or scratch, **options)
    findings = {"never_happened": verdict.never_happened, "broken_promises": verdict.broken_promises}
    print(json.dumps({"options": options, **verdict.figures, **findings}, indent=2))
    return 1 if any(findings.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
