"""CZI files from Zeiss's own writer, and LIF files put together from the format's blocks."""

import struct
import sys

import numpy as np
import pytest
from pylibCZIrw import czi

import napari_deblur as nd

PIXELS = np.random.default_rng(0).integers(4000, size=(2, 2, 3, 13, 17), dtype=np.uint16)
ZEISS = """<ImageDocument><Metadata><Information><Instrument><Objectives><Objective>
<LensNA>1.4</LensNA><Immersion>Oil</Immersion></Objective></Objectives></Instrument>
<Image><Dimensions><Channels>
<Channel Name="EGFP"><EmissionWavelength>509</EmissionWavelength><PinholeSizeAiry>1.2
</PinholeSizeAiry><AcquisitionMode>LaserScanningConfocalMicroscopy</AcquisitionMode></Channel>
<Channel Name="DAPI"/></Channels></Dimensions></Image></Information><Scaling><Items>
<Distance Id="X"><Value>1e-7</Value></Distance><Distance Id="Y"><Value>2e-7</Value></Distance>
<Distance Id="Z"><Value>3e-7</Value></Distance></Items></Scaling></Metadata></ImageDocument>"""


def write_czi(path):
    with czi.create_czi(str(path)) as file:
        for scene, c, z in np.ndindex(PIXELS.shape[:3]):
            file.write(PIXELS[scene, c, z], (50 * scene, -5), {"C": c, "Z": z}, scene=scene)
    with czi.edit_czi(str(path)) as file, file.edit_session() as builder:
        builder.set_xml(ZEISS)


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
    for name in ("pylibCZIrw", "liffile"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ValueError, match='"formats"'):
        nd.read_image(path)


def test_czi_colour_is_rgb(tmp_path):
    colours = np.moveaxis(PIXELS[0, 0], 0, -1).astype(np.uint8)
    with czi.create_czi(str(tmp_path / "a.czi")) as file:
        file.write(colours[..., ::-1].copy())
    image = nd.read_image(tmp_path / "a.czi")
    assert (image.axes, image.spacing) == ("YXS", None)
    np.testing.assert_array_equal(image, colours)
