from benchmarks.gpu import run_checks


def test_run_checks_continues_after_exception(capsys):
    def check_raising(name):
        yield "before the error", True
        raise RuntimeError("PassManager::run failed")

    def check_later():
        yield "fails", False
        yield "passes", True

    assert run_checks([(check_raising, "Kuka"), (check_later,), (print, "a measurement")]) == 2
    assert capsys.readouterr().out.splitlines() == [
        "ok    before the error",
        "FAIL  check_raising(Kuka) raised RuntimeError('PassManager::run failed')",
        "FAIL  fails",
        "ok    passes",
        "a measurement",
    ]
