import sys

from napari_deblur.cli.main import main

sys.exit(main())
