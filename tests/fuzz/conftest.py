"""Whatever a reader is given, the result is something that works or a FedvisError.

For a longer search: FEDVIS_FUZZ_SEED=1 FEDVIS_FUZZ_TIMES=50 pytest tests/fuzz -s
"""

import faulthandler
import os
import random
import shutil
import sys
import traceback
from collections import Counter

import pytest

from fedvis import FedvisError
from tests.fuzz.spoiling import Harmless

SEED, TIMES = os.environ.get("FEDVIS_FUZZ_SEED", "0"), int(os.environ.get("FEDVIS_FUZZ_TIMES", "1"))
HANG = 300  # seconds, which leave room for compiling kernels on a busy machine


@pytest.fixture
def fuzz(request, tmp_path):
    """Call `trial(chance, folder)` many times, the first without damage. A fault keeps its folder."""

    def run(rounds, trial):
        outcomes, faults = Counter(), {}
        for number in range(rounds * TIMES):
            (folder := tmp_path / str(number)).mkdir()
            faulthandler.dump_traceback_later(HANG, exit=True, file=sys.__stderr__)
            try:
                trial((random.Random if number else Harmless)(f"{request.node.name} {SEED} {number}"), folder)
                outcomes["read"] += 1
            except FedvisError:
                outcomes["refused"] += 1
            except Exception as error:
                line = str(traceback.extract_tb(error.__traceback__)[-1])
                faults.setdefault(line, f"{folder}\n{traceback.format_exc(-4)}")
                outcomes["faults"] += 1
                continue
            finally:
                faulthandler.cancel_dump_traceback_later()
            shutil.rmtree(folder)
        print(request.node.name, dict(outcomes))
        if faults:
            pytest.fail("\n".join(faults.values()), pytrace=False)
        assert outcomes["read"], "all was refused, so the sound input may be unsound too"

    return run
