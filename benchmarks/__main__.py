"""Run the benchmarks, on a machine that is doing nothing else, and print their results as Markdown."""

import argparse
import os
import platform
import re
import subprocess
import sys
import time
import traceback
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks import features, limits, million, peers, slow_calls
from benchmarks.harness import ROOT, scaled


def viewer(options):
    """The viewer's pages."""
    results = str(scaled(1_000_000, options.scale, least=1000))
    subprocess.run([sys.executable, "-m", "benchmarks.viewer", "--results", results], cwd=ROOT, check=True)


SECTIONS = {
    "peers": peers.section,
    "busy": slow_calls.busy,
    "in-flight": slow_calls.in_flight,
    "scaling": slow_calls.scaling,
    "million": million.section,
    "features": features.section,
    "limits": limits.section,
    "viewer": viewer,
}


def hardware():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return (
        f"evalfleet {version('evalfleet')} on {psutil.cpu_count()} cores of {named[1] if named else platform.machine()}"
        f" with {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()} and Python "
        f"{platform.python_version()}. The load average was {os.getloadavg()[0]:.1f} at the start."
    )


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="EVALFLEET_BENCH_PEERS names the folder of the peers' environments (default: "
        "~/.cache/evalfleet-peers). The exit code is 1 if a measurement failed, but not for a missed target.",
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"default: {' '.join(SECTIONS)}")
    parser.add_argument("--scale", type=float, default=1, help="multiply the sizes: 0.01 tries the suite out")
    parser.add_argument("--export-and-audit", action="store_true", help="time these too in `million`")
    parser.add_argument("--feature", metavar="TEXT", help="in `features`, only rows whose name has this text")
    options = parser.parse_args()
    if unknown := set(options.sections) - SECTIONS.keys():
        parser.error(f"there is no section {min(unknown)}. Choose from {', '.join(SECTIONS)}.")
    print(f"{hardware()}\n")
    if options.scale != 1:
        print(f"**Sizes are multiplied by {options.scale:g}, so the verdicts do not count.**\n")
    failed = False
    for name in options.sections or SECTIONS:
        section, began = SECTIONS[name], time.monotonic()
        print(f"## {name}\n\n{section.__doc__ or sys.modules[section.__module__].__doc__}\n", flush=True)
        try:
            section(options)
        except Exception:
            failed = True
            print(f"**Failed:**\n\n```\n{traceback.format_exc()}```\n")
        print(f"This section took {time.monotonic() - began:.0f} s.\n", flush=True)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
