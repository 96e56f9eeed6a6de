name: napari-deblur
display_name: Deblur
visibility: public
categories: [Image Processing]
contributions:
  commands:
    - {id: napari-deblur.deblur, title: Deblur, python_name: "napari_deblur.widgets.deblur:DeblurWidget"}
    - {id: napari-deblur.kernel_loader, title: Kernel loader, python_name: "napari_deblur.widgets.kernel_loader:KernelLoaderWidget"}
    - {id: napari-deblur.deconvolution, title: Multi-λ deconvolution, python_name: "napari_deblur.widgets.deconvolution:DeconvolutionWidget"}
    - {id: napari-deblur.restoration, title: CNN restoration, python_name: "napari_deblur.widgets.restoration:RestorationWidget"}
    - {id: napari-deblur.refinement, title: Kernel refinement, python_name: "napari_deblur.widgets.refinement:RefinementWidget"}
    - {id: napari-deblur.sharpen, title: Sharpen region, python_name: "napari_deblur.widgets.sharpen:SharpenWidget"}
    - {id: napari-deblur.batch, title: Batch, python_name: "napari_deblur.widgets.batch:BatchWidget"}
    - {id: napari-deblur.train, title: Train, python_name: "napari_deblur.widgets.train:TrainWidget"}
    - {id: napari-deblur.camera_shake, title: Camera shake sample, python_name: "napari_deblur.layers.samples:camera_shake"}
    - {id: napari-deblur.defocused_filaments, title: Defocused filaments sample, python_name: "napari_deblur.layers.samples:defocused_filaments"}
    - {id: napari-deblur.aberrated_stack, title: Aberrated stack sample, python_name: "napari_deblur.layers.samples:aberrated_stack"}
    - {id: napari-deblur.reader, title: Open with calibration, python_name: "napari_deblur.layers.samples:get_reader"}
  widgets:
    - {command: napari-deblur.deblur, display_name: Deblur}
    - {command: napari-deblur.kernel_loader, display_name: Kernel loader}
    - {command: napari-deblur.deconvolution, display_name: Multi-λ deconvolution}
    - {command: napari-deblur.restoration, display_name: CNN restoration}
    - {command: napari-deblur.refinement, display_name: Kernel refinement}
    - {command: napari-deblur.sharpen, display_name: Sharpen region}
    - {command: napari-deblur.batch, display_name: Batch}
    - {command: napari-deblur.train, display_name: Train}
  menus:
    napari/layers/filter:
      - command: napari-deblur.deblur
      - command: napari-deblur.kernel_loader
      - command: napari-deblur.deconvolution
      - command: napari-deblur.restoration
      - command: napari-deblur.refinement
      - command: napari-deblur.sharpen
  sample_data:
    - {command: napari-deblur.camera_shake, key: camera_shake, display_name: Camera shake (RGB)}
    - {command: napari-deblur.defocused_filaments, key: defocused_filaments, display_name: Defocused filaments (2D)}
    - {command: napari-deblur.aberrated_stack, key: aberrated_stack, display_name: Aberrated widefield stack (3D)}
  readers:
    - command: napari-deblur.reader
      filename_patterns: ["*_deblurred.ome.tif", "*_deblurred.ome.zarr", "*.nd2", "*.czi", "*.lif"]
      accepts_directories: true
