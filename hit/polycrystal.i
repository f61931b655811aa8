# A Taylor polycrystal of four copper grains, which all share one rate of deformation (MPa, s).
# It is pulled along x to 0.5 %, while the other components of its mean stress stay zero.

[Models]
  # Cubic stiffness, turned with the lattice.
  [stiffness]
    type = CubicElasticityTensor
    coefficients = '66700 0.42 75400'
    coefficient_types = 'YOUNGS_MODULUS POISSONS_RATIO SHEAR_MODULUS'
  []
  [elasticity]
    type = GeneralElasticity
    elastic_stiffness_tensor = 'stiffness'
    strain = 'elastic_strain'
    stress = 'grain_stress'
  []
  [rotation]
    type = RotationMatrix
    from = 'orientation'
    to = 'orientation_matrix'
  []

  # Each of the 12 systems slips by a power of its shear stress. They all harden together.
  [resolved_shear]
    type = ResolvedShear
    stress = 'grain_stress'
  []
  [strength]
    type = SingleSlipStrengthMap
    constant_strength = 35
  []
  [slip]
    type = PowerLawSlipRule
    gamma0 = 1e-3
    n = 6
  []
  [total_slip]
    type = SumSlipRates
  []
  [hardening]
    type = VoceSingleSlipHardeningRule
    initial_slope = 240
    saturated_hardening = 110
  []

  # What slip does not supply of the imposed motion stretches and turns the lattice.
  [plastic_stretching]
    type = PlasticDeformationRate
  []
  [plastic_spin]
    type = PlasticVorticity
  []
  [lattice_stretching]
    type = ElasticStrainRate
  []
  [lattice_spin]
    type = OrientationRate
  []
  [step_elastic_strain]
    type = SR2BackwardEulerTimeIntegration
    variable = 'elastic_strain'
  []
  [step_hardening]
    type = ScalarBackwardEulerTimeIntegration
    variable = 'slip_hardening'
  []
  [step_orientation]
    type = WR2ImplicitExponentialTimeIntegration
    variable = 'orientation'
  []

  # The grains lie along a sub-batch axis, and meet only in their mean stress.
  [average]
    type = SR2IntermediateMean
    from = 'grain_stress'
    to = 'mean_stress'
    reduces = 'grain'
  []
  [balance]
    type = SR2LinearCombination
    from = 'stress mean_stress'
    to = 'stress_residual'
    weights = '1 -1'
  []

  # The load is a rate of deformation where the control is 1, and a stress where it is 0.
  [mixed_control]
    type = MixedControlSetup
    x_above = 'deformation_rate'
    x_below = 'stress'
    y = 'controlled'
    z = 'free'
  []
  [loading]
    type = SR2LinearCombination
    from = 'controlled load'
    to = 'deformation_rate_residual'
    weights = '1 -1'
  []
  [equations]
    type = ComposedModel
    models = 'elasticity rotation resolved_shear strength slip total_slip hardening
              plastic_stretching plastic_spin lattice_stretching lattice_spin step_elastic_strain
              step_hardening step_orientation average balance mixed_control loading'
  []
  [predictor]
    type = ConstantExtrapolationPredictor
    unknowns_SR2 = 'elastic_strain deformation_rate stress'
    unknowns_Scalar = 'slip_hardening'
    unknowns_MRP = 'orientation'
  []
  [model]
    type = ImplicitUpdate
    equation_system = 'system'
    solver = 'newton'
    predictor = 'predictor'
    # Each holds its value through a step, also if that is cut.
    [roles] rates = 'control load' []
  []
[]

[EquationSystems]
  # The first group has one small block for each grain; the second couples them.
  [system]
    type = NonlinearSystem
    model = 'equations'
    unknowns = 'elastic_strain slip_hardening orientation; deformation_rate stress'
    structure = 'block dense'
  []
[]

[Solvers]
  [newton]
    type = Newton
    linear_solver = 'schur'
  []

  # Eliminates the grains one by one, so the cost is linear in their number.
  [schur]
    type = SchurComplement
    primary_solver = 'lu'
    schur_solver = 'lu'
  []
  [lu]
    type = DenseLU
  []
[]

[Data]
  [crystal_geometry]
    type = CubicCrystal
    lattice_parameter = 1
    slip_directions = 'direction'
    slip_planes = 'plane'
  []
[]

[Tensors]
  [direction]
    type = Python
    expr = 'MillerIndex(torch.tensor([1.0, 1.0, 0.0]))'
  []
  [plane]
    type = Python
    expr = 'MillerIndex(torch.tensor([1.0, 1.0, 1.0]))'
  []
  [times]
    type = Python
    expr = 'Scalar(torch.linspace(0, 5, 26))'
  []
  [no_spin]
    type = Python
    expr = 'WR2(torch.zeros(26, 3))'
  []
  [control]
    type = Python
    expr = 'SR2.fill(1, 0, 0).dynamic_batch.expand(26)'
  []
  [load]
    type = Python
    expr = 'control * 1e-3'
  []
  [rodrigues]
    type = Python
    expr = 'torch.tensor([[5, 12, -8], [-21, 3, 14], [10, -17, 26], [31, 22, 2]]) / 100'
  []
  [initial_orientation]
    type = Python
    expr = 'MRP(rodrigues, sub_batch_ndim=1)'
  []
  [initial_strain]
    type = Python
    expr = 'SR2(torch.zeros(4, 6), sub_batch_ndim=1)'
  []
  [initial_hardening]
    type = Python
    expr = 'Scalar(torch.zeros(4), sub_batch_ndim=1)'
  []
[]

[Drivers]
  [driver]
    type = TransientDriver
    model = 'model'
    prescribed_time = 'times'
    prescribed_SR2_names = 'control load'
    prescribed_SR2_values = 'control load'
    prescribed_WR2_names = 'vorticity'
    prescribed_WR2_values = 'no_spin'
    ic_MRP_names = 'orientation'
    ic_MRP_values = 'initial_orientation'
    ic_SR2_names = 'elastic_strain'
    ic_SR2_values = 'initial_strain'
    ic_Scalar_names = 'slip_hardening'
    ic_Scalar_values = 'initial_hardening'
  []
[]
