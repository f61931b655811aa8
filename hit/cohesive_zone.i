# A bilinear cohesive law, for an adhesive joint (MPa, mm).
# The joint is opened past its peak, closed again, and then opened until it fails.

[Models]
  [components]
    type = VecComponents
    from = 'separation'
    to = 'normal slip_1 slip_2'
  []

  # Only opening and slip do damage. Overlap meets the full stiffness.
  [contact]
    type = MacaulaySplit
    from = 'normal'
    to_positive = 'opening'
    to_negative = 'overlap'
  []
  [effective]
    type = ScalarPNorm
    from = 'opening slip_1 slip_2'
    to = 'effective_separation'
    exponent = 2
  []

  # The peak is 30 MPa, and the work of fracture 0.6 N/mm.
  [law]
    type = BilinearTraction
    normal_separation = 'opening'
    normal_penetration = 'overlap'
    tangential_separation_1 = 'slip_1'
    tangential_separation_2 = 'slip_2'
    penalty_stiffness = 6000
    critical_separation = 0.005
    full_separation = 0.04
  []
  [model]
    type = ComposedModel
    models = 'components contact effective law'
    additional_outputs = 'damage'
    [roles] values = 'separation' []
  []
[]

[Tensors]
  [times]
    type = Python
    expr = 'Scalar(torch.linspace(0, 45, 46))'
  []
  [opening]
    type = Python
    expr = '2e-3 * (times - 2 * macaulay(times - 10) + 2 * macaulay(times - 21))'
  []
  [separations]
    type = Python
    expr = 'Vec(torch.tensor([1.0, 0.0, 0.0])) * opening'
  []
[]

[Drivers]
  [driver]
    type = TransientDriver
    model = 'model'
    prescribed_time = 'times'
    prescribed_Vec_names = 'separation'
    prescribed_Vec_values = 'separations'
  []
[]
