# Grains of a magnesium alloy, which all follow one deformation, as in Taylor's model (MPa, s).
# They are rolled: stretched along x and thinned along z, to a logarithmic strain of 0.7.
# The strengths are illustrative, and there is no twinning.

[Data]
  [crystal_geometry]
    type = HexagonalCrystal
    c_over_a = 1.624
    slip_families = 'basal prismatic pyramidal_ca2'
  []
[]

[Models]
  [stiffness]
    type = HexagonalElasticityTensor
    C11 = 59400  C12 = 25600  C13 = 21400  C33 = 61600  C44 = 16400
  []
  [elasticity]
    type = GeneralElasticity
    elastic_stiffness_tensor = stiffness
    strain = elastic_strain
  []
  [rotation]
    type = RotationMatrix
    from = orientation
    to = orientation_matrix
  []

  # Basal slip is by far the easiest.
  [strength]
    type = SlipFamilyStrengthMap
    constant_strength = '20 90 130'
    hardening_weight = '1 2 3'
  []
  [slip]
    type = PowerLawSlipRule
    gamma0 = 1
    n = 8
  []
  [hardening]
    type = VoceSingleSlipHardeningRule
    initial_slope = 80
    saturated_hardening = 20
  []
  [resolved_shear]     type = ResolvedShear []
  [total_slip]         type = SumSlipRates []
  [plastic_stretching] type = PlasticDeformationRate []
  [plastic_spin]       type = PlasticVorticity []
  [lattice_stretching] type = ElasticStrainRate []
  [lattice_spin]       type = OrientationRate []

  [step_elastic_strain] type = SR2BackwardEulerTimeIntegration       variable = elastic_strain []
  [step_hardening]      type = ScalarBackwardEulerTimeIntegration    variable = slip_hardening []
  [step_orientation]    type = WR2ImplicitExponentialTimeIntegration variable = orientation []
  [equations]
    type = ComposedModel
    models = 'elasticity rotation resolved_shear strength slip total_slip hardening
              plastic_stretching plastic_spin lattice_stretching lattice_spin step_elastic_strain
              step_hardening step_orientation'
  []
  [predictor]
    type = ConstantExtrapolationPredictor
    unknowns_SR2 = elastic_strain
    unknowns_Scalar = slip_hardening
    unknowns_MRP = orientation
  []
  [model]
    type = ImplicitUpdate
    equation_system = system
    solver = newton
    predictor = predictor
  []
[]

[EquationSystems]
  [system]
    type = NonlinearSystem
    model = equations
    unknowns = 'elastic_strain slip_hardening orientation'
  []
[]

[Solvers]
  [newton] type = Newton []
[]

[Tensors]
  # 400 orientations, drawn at random. The grains do not interact, so each is a point.
  [grains]
    type = CSVBungeAngles
    csv_file = grains.csv
    angle_unit = degrees
    rows = points
  []
  # The steps start short, while the grains yield.
  [times]   type = Python  expr = 'Scalar(0.7 * torch.linspace(0, 1, 301) ** 2)' []
  [rolling] type = Python  expr = 'SR2.fill(1, 0, -1).dynamic_batch.expand(301)' []
  [no_spin] type = Python  expr = 'WR2(torch.zeros(301, 3))' []
[]

[Drivers]
  [driver]
    type = TransientDriver
    model = model
    prescribed_time = times
    prescribed_SR2_names = deformation_rate
    prescribed_SR2_values = rolling
    prescribed_WR2_names = vorticity
    prescribed_WR2_values = no_spin
    ic_MRP_names = orientation
    ic_MRP_values = grains
  []
[]
