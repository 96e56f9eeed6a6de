"""CZI files from Zeiss's own writer, and LIF files put together from the format's blocks."""

import struct
import sys
from pathlib import Path

import numpy as np
import pytest

import napari_deblur as nd

PIXELS = (np.arange(2652) * 37 % 4000).astype(np.uint16).reshape(2, 2, 3, 13, 17)
CZI = Path(__file__).with_name("czi")


def write_czi(path):
    (CZI / "scenes.czi").copy(path)


def write_lif(path):
    dimensions = "".join(
        f'<DimensionDescription DimID="{number}" NumberOfElements="{PIXELS.shape[axis]}" Origin="0"'
        f' Length="{step * (PIXELS.shape[axis] - 1)}" Unit="m" BytesInc="{PIXELS.strides[axis]}"'
        ' BitInc="0"/>'
        for number, axis, step in ((1, 4, 1e-7), (2, 3, 2e-7), (3, 2, 3e-7))
    )
    channels = "".join(
        '<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" NameOfMeasuredQuantity=""'
        ' Min="0" Max="65535" Unit="" LUTName="Gray" IsLUTInverted="0" BitInc="0"'
        f' BytesInc="{c * PIXELS.strides[1]}"/>'
        for c in range(2)
    )
    images = "".join(
        f'<Element Name="Series{n}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
        f"<Dimensions>{dimensions}</Dimensions></ImageDescription>"
        '<Attachment Name="HardwareSetting"><ATLConfocalSettingDefinition NumericalAperture="1.4"'
        ' RefractionIndex="1.515" PinholeAiry="1.2"/></Attachment></Image></Data>'
        f'<Memory Size="{PIXELS[n].nbytes}" MemoryBlockID="Block{n}"/></Element>'
        for n in range(2)
    )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="all">'
        f"<Children>{images}</Children></Element></LMSDataContainerHeader>"
    )
    parts = [struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)), xml.encode("utf-16-le")]
    for n, pixels in enumerate(PIXELS):
        header = struct.pack("<IIBQBI", 0x70, 26, 0x2A, pixels.nbytes, 0x2A, 6)
        parts += [header, f"Block{n}".encode("utf-16-le"), pixels.tobytes()]
    path.write_bytes(b"".join(parts))


@pytest.fixture(params=[("a.czi", write_czi), ("a.lif", write_lif)], ids=["czi", "lif"])
def path(request, tmp_path):
    name, write = request.param
    write(tmp_path / name)
    return tmp_path / name


@pytest.mark.parametrize("lazy", [False, True])
def test_pixels_and_calibration(path, lazy):
    image = nd.read_image(path, scene=1, lazy=lazy)
    np.testing.assert_array_equal(image, PIXELS[1])
    np.testing.assert_array_equal(image.data[1, 1:, 3:9, 2::3], PIXELS[1, 1, 1:, 3:9, 2::3])
    assert (image.axes, image.spacing) == ("CZYX", (0.3, 0.2, 0.1))
    known = {"na": 1.4, "immersion_index": 1.515, "pinhole": 1.2, "modality": "confocal"}
    assert image.optics[0] == known | ({"wavelength": 0.509} if path.suffix == ".czi" else {})


def test_each_scene_gives_a_result(path, tmp_path):
    outcomes = nd.deblur_files(path, tmp_path / "out", nd.gaussian_psf(1), method="wiener")
    assert [nd.read_image(one.output).shape for one in outcomes] == [PIXELS.shape[1:]] * 2


def test_a_truncated_file_is_named(path):
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(ValueError, match=path.name):
        nd.read_image(path, scene=1)


def test_a_missing_reader_names_the_extra(path, monkeypatch):
    for name in ("zeiss", "leica"):
        monkeypatch.delitem(sys.modules, f"napari_deblur.io.{name}", raising=False)
    for name in ("czifile", "liffile"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ValueError, match='"formats"'):
        nd.read_image(path)


def test_czi_colour_is_rgb():
    image = nd.read_image(CZI / "colour.czi")
    assert (image.axes, image.spacing) == ("YXS", None)
    np.testing.assert_array_equal(image, np.moveaxis(PIXELS[0, 0], 0, -1).astype(np.uint8))


def test_a_compressed_czi_mosaic_is_stitched():
    image, whole = nd.read_image(CZI / "mosaic.czi", lazy=True), np.concatenate(PIXELS[0], -1)
    assert image.axes == "TYX"
    np.testing.assert_array_equal(image, whole)
    np.testing.assert_array_equal(image.data[2, 3:, 10:25], whole[2, 3:, 10:25])
