import os
import signal

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from distributed import Client, LocalCluster
from scenes import OPTICS, photograph, psnr, too_wide

import napari_deblur as nd
from napari_deblur.api import job
from napari_deblur.cli.main import main


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blurred, kernel, _ = photograph(128)
    (tmp_path / "in").mkdir()
    for name, factor in (("a", 1000), ("b", 700)):
        tifffile.imwrite(f"in/{name}.tif", np.rint(blurred * factor).astype(np.uint16))
    np.savetxt("k.txt", too_wide(kernel))
    return tmp_path


def run(line):
    return main(line.split())


def test_run_equals_the_function_and_can_be_repeated(here):
    assert run("run in/a.tif --psf k.txt -o a.ome.tif") == 0
    expected = nd.deblur(tifffile.imread("in/a.tif"), np.loadtxt("k.txt"))
    np.testing.assert_array_equal(tifffile.imread("a.ome.tif"), expected.image)
    assert nd.load_settings("a.ome.tif") == expected.settings
    for name in ("again.npy", "again.ome.zarr"):
        assert run(f"run in/a.tif --settings a.ome.tif -o {name}") == 0
        np.testing.assert_array_equal(nd.read_image(name), expected.image)
        assert nd.load_settings(name) == expected.settings


@pytest.mark.parametrize(
    ("options", "function"),
    [
        (
            "--psf k.txt --no-refine --method richardson_lucy --num-iter 5",
            lambda x, k: nd.richardson_lucy(x, k, num_iter=5),
        ),
        ("--psf k.txt --no-refine --method wiener", nd.wiener),
        (
            "--psf k.txt --no-refine --method map --lambda 500 --alpha 2",
            lambda x, k: nd.deconvolve(x, k, lambdas=[500], alpha=2)[0],
        ),
        ("--psf k.txt --no-refine --model none", lambda x, k: nd.restore(x, k, model=None)),
        ("--method sharpen", lambda x, _: nd.sharpen(x)),
        ("", lambda x, _: nd.deblur(x).image),
    ],
)
def test_methods(here, options, function):
    assert run(f"run in/a.tif -o out.tif {options}") == 0
    np.testing.assert_array_equal(
        tifffile.imread("out.tif"), function(tifffile.imread("in/a.tif"), np.loadtxt("k.txt"))
    )


def test_optics_for_each_channel_and_the_report(here):
    tifffile.imwrite(
        "c<b>.tif" if os.name == "posix" else "c.tif",
        np.stack([tifffile.imread("in/a.tif")] * 2),
        metadata={"axes": "CYX"},
    )
    optics = "--na 1.2 --immersion-index 1.33 --wavelength 0.45 0.65 --spacing 0.1 0.1"
    assert run(f"run c*.tif -o c_out.ome.tif --no-refine --report {optics}") == 0
    assert [c.psf.optics.wavelength for c in nd.load_settings("c_out.ome.tif").channels] == [
        0.45,
        0.65,
    ]
    assert nd.read_image("c_out.ome.tif").spacing == (0.1, 0.1)
    page = (here / "c_out.ome.tif.html").read_text(encoding="utf-8")
    assert "emission 650 nm" in page
    assert "<b>" not in page


def test_a_batch_shares_settings_survives_a_bad_file_and_resumes(here, capsys):
    (here / "in" / "0.tif").write_bytes(b"II*\0")
    assert run("run in --psf k.txt -o out") == 1
    assert (
        "Failed: " + str(here.joinpath("in", "0.tif").relative_to(here)) in capsys.readouterr().out
    )
    first, second = (here / "out" / f"{name}_deblurred.ome.tif" for name in "ab")
    assert sorted((here / "out").iterdir()) == [first, second]
    assert nd.load_settings(first) == nd.load_settings(second)
    expected, written = tifffile.imread(second), first.stat().st_mtime_ns
    second.rename(second.with_name(".partial-" + second.name))
    (here / "in" / "0.tif").unlink()
    assert run("run in --psf k.txt -o out") == 0
    np.testing.assert_array_equal(tifffile.imread(second), expected)
    assert (first.stat().st_mtime_ns, len(list((here / "out").iterdir()))) == (written, 2)
    assert run("run in --psf k.txt -o out --no-refine") == 1
    assert "--overwrite" in capsys.readouterr().err
    assert first.stat().st_mtime_ns == written
    assert run("run in --psf k.txt -o out --no-refine --overwrite") == 0
    assert first.stat().st_mtime_ns != written


def test_names_do_not_collide_and_scenes_each_get_a_result(here):
    with tifffile.TiffWriter("a.ome.tif") as file:
        for size in (40, 50):
            file.write(np.float32(photograph(size)[0]))
    assert run("run in/a.tif a.ome.tif --psf k.txt --no-refine -o out") == 0
    assert sorted(tifffile.imread(path).shape[0] for path in (here / "out").iterdir()) == [
        40,
        50,
        128,
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run in/a.tif --psf k.txt -o in/a.tif --overwrite", "input"),
        ("run in/a.tif --psf in/b.tif -o in/b.tif --overwrite", "input"),
        ("run absent.tif --psf k.txt -o out", "no file"),
        ("run in --psf k.txt -o one.tif", "folder"),
        ("run in/a.tif --psf k.txt --num-iter 3 -o out", "--num-iter"),
        ("run in/a.tif --na 1.2 -o out", "wavelength"),
        ("psf --gaussian 2 -o k.txt", "--overwrite"),
        (
            "psf --na 1.2 --wavelength 520 --immersion-index 1.33 --spacing 0.1 0.1 -o p.tif",
            "nanometres",
        ),
    ],
)
def test_refusals_are_plain_and_write_nothing(here, capsys, line, cause):
    before = {path: path.read_bytes() for path in here.rglob("*") if path.is_file()}
    assert run(line) == 1
    assert cause in capsys.readouterr().err
    assert {path: path.read_bytes() for path in here.rglob("*") if path.is_file()} == before


def test_psf_command(here):
    assert run("psf --motion 9 30 -o m.tif") == 0
    assert nd.load_psf("m.tif") == nd.motion_psf(9, 30)
    assert (
        run("psf --na 1.2 --wavelength 0.52 --immersion-index 1.33 --spacing 0.1 0.1 -o o.tif") == 0
    )
    assert nd.load_psf("o.tif") == nd.optical_psf(spacing=(0.1, 0.1), **OPTICS)


def test_demo(here, capsys):
    assert run("demo --no-viewer") == 0
    blurred, plain, ours = (
        float(line.split()[-2]) for line in capsys.readouterr().out.splitlines()[:3]
    )
    assert ours > plain + 3 > blurred + 3
    assert iio.imread("deblur-demo.png").std() > 30


def test_a_cluster_gives_the_local_result_though_a_worker_dies(here, monkeypatch):
    blurred, kernel, _ = photograph(370)
    series = np.stack([blurred] * 4)
    monkeypatch.setattr(job, "CACHE_PIXELS", 335**2)
    expected = nd.restore(series, kernel)
    assert run("run in --psf k.txt -o local") == 0
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, memory_limit=0
    ) as cluster:
        with Client(cluster) as client:
            victims = list(client.run(os.getpid).values())[:1]

            def kill_midway(update):
                if update.fraction > 0.3 and victims:
                    os.kill(victims.pop(), signal.SIGTERM if os.name == "nt" else signal.SIGKILL)

            assert psnr(nd.restore(series, kernel, progress=kill_midway), expected) > 70
            assert not victims
        assert run(f"run in --psf k.txt -o far --scheduler {cluster.scheduler_address}") == 0
    for name in ("a_deblurred.ome.tif", "b_deblurred.ome.tif"):
        far, local = (tifffile.imread(f"{folder}/{name}") for folder in ("far", "local"))
        np.testing.assert_allclose(far, local, atol=0.3)
