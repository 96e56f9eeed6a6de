# /// script
# requires-python = "==3.13.*"
# dependencies = ["pylibCZIrw>=6.1"]
# ///
"""Remake these files with Zeiss's own writer, which needs an older Python: ``uv run make.py``."""

from pathlib import Path

import numpy as np
from pylibCZIrw import czi

PIXELS = (np.arange(2652) * 37 % 4000).astype(np.uint16).reshape(2, 2, 3, 13, 17)
METADATA = """<ImageDocument><Metadata><Information><Instrument><Objectives><Objective>
<LensNA>1.4</LensNA><Immersion>Oil</Immersion></Objective></Objectives></Instrument>
<Image><Dimensions><Channels>
<Channel Name="EGFP"><EmissionWavelength>509</EmissionWavelength><PinholeSizeAiry>1.2
</PinholeSizeAiry><AcquisitionMode>LaserScanningConfocalMicroscopy</AcquisitionMode></Channel>
<Channel Name="DAPI"/></Channels></Dimensions></Image></Information><Scaling><Items>
<Distance Id="X"><Value>1e-7</Value></Distance><Distance Id="Y"><Value>2e-7</Value></Distance>
<Distance Id="Z"><Value>3e-7</Value></Distance></Items></Scaling></Metadata></ImageDocument>"""

scenes, colour, mosaic = (
    str(Path(__file__).with_name(f"{name}.czi")) for name in ("scenes", "colour", "mosaic")
)
with czi.create_czi(scenes, exist_ok=True) as file:
    for scene, c, z in np.ndindex(PIXELS.shape[:3]):
        file.write(PIXELS[scene, c, z], (50 * scene, -5), {"C": c, "Z": z}, scene=scene)
with czi.edit_czi(scenes) as file, file.edit_session() as builder:
    builder.set_xml(METADATA)
with czi.create_czi(colour, exist_ok=True) as file:
    file.write(np.moveaxis(PIXELS[0, 0, ::-1], 0, -1).astype(np.uint8, order="C"))
with czi.create_czi(mosaic, exist_ok=True, compression_options="zstd1:") as file:
    for tile, time in np.ndindex(2, 3):
        file.write(PIXELS[0, tile, time], (17 * tile - 9, 4), {"T": time + 2})
