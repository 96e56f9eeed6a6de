site_name: napari-deblur
theme: readthedocs
nav:
  - Tutorial: index.md
  - Choosing: choosing.md
  - Microscopy: microscopy.md
  - Scripts and batches: scripting.md
  - Files: files.md
  - Sharpening: sharpening.md
  - Training and models: training.md
  - How it works: method.md
  - Quality: quality.md
  - Performance: performance.md
  - API: api.md
  - Contributing: contributing.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
