import pytest


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the numerical tests run")


@pytest.fixture
def device(request):
    return request.config.getoption("--device")
