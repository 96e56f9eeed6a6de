import pytest


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the numerical tests run")


@pytest.fixture
def device(request):
    return request.config.getoption("--device")


@pytest.fixture
def plugin(qtbot):
    import npe2

    # Under pytest, npe2 does not look for installed plugins by itself.
    if "napari-deblur" not in (plugins := npe2.PluginManager.instance()):
        plugins.register(npe2.PluginManifest.from_distribution("napari-deblur"))
