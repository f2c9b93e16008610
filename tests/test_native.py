from threadpoolctl import threadpool_info, threadpool_limits

from qanom.core import native


def test_a_users_own_limit_on_blas_is_never_raised(monkeypatch):
    monkeypatch.setattr(native, "thread_count", lambda: 16)
    with threadpool_limits(1, "blas"), native.fewer_blas_threads():
        assert all(p["num_threads"] == 1 for p in threadpool_info() if p["user_api"] == "blas")
