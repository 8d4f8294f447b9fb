from datetime import datetime
from unittest.mock import Mock

from kvbench.run import request


def test_runs_that_start_in_one_second_get_their_own_files_in_order(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    starts = [datetime(2027, 1, 2, 7, 51, 17, microsecond) for microsecond in (900, 1000)]
    monkeypatch.setattr(request, "datetime", Mock(now=Mock(side_effect=starts)))
    first, second = (request.results_path(None, "verify", may_exist=False) for _ in starts)
    assert first.name < second.name
