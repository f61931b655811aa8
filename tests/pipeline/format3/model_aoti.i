# Written by neml2-compile. Move this file and its artifact folder together.
[Tensors]
  [times]
    type = Python
    expr = 'Scalar(torch.linspace(0, 20, 41))'
  []
  [strains]
    type = Python
    expr = 'SR2.fill(1, -0.5, -0.5) * times * 1e-3'
  []
[]
[Models]
  [model]
    type = AOTIModel
    artifact_path = model
  []
[]
[Drivers]
  [driver]
    type = TransientDriver
    model = model
    prescribed_time = times
    prescribed_SR2_names = strain
    prescribed_SR2_values = strains
  []
[]
