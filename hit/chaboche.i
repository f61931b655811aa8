# Chaboche viscoplasticity with two back stresses, for a stainless steel (MPa, s).
# It goes through two cycles of 0.6 % strain amplitude.
# YieldFunction has a factor of sqrt(2/3), so reference_stress, g and A are not the textbook's
# constants. docs/materials.md converts them, and hot_steel.i needs no conversion.

[Models]
  [elastic_strain]
    type = SR2LinearCombination
    from = 'strain plastic_strain'
    to = 'elastic_strain'
    weights = '1 -1'
  []
  [elasticity]
    type = LinearIsotropicElasticity
    coefficients = '185000 0.29'
    coefficient_types = 'YOUNGS_MODULUS POISSONS_RATIO'
    strain = 'elastic_strain'
    stress = 'stress'
  []

  # The yield surface moves with the back stress, and hardens slowly from cycle to cycle.
  [hardening]
    type = VoceIsotropicHardening
    saturated_hardening = 70
    saturation_rate = 8
  []
  [overstress]
    type = SR2LinearCombination
    from = 'stress X1 X2'
    to = 'overstress'
    weights = '1 -1 -1'
  []
  [von_mises]
    type = SR2Invariant
    invariant_type = 'VONMISES'
    tensor = 'overstress'
    invariant = 'effective_stress'
  []
  [yield_function]
    type = YieldFunction
    yield_stress = 140
    isotropic_hardening = 'isotropic_hardening'
  []
  [surface]
    type = ComposedModel
    models = 'overstress von_mises yield_function'
  []
  [normality]
    type = Normality
    model = 'surface'
    function = 'yield_function'
    from = 'stress isotropic_hardening'
    to = 'flow_direction isotropic_hardening_direction'
  []
  [plastic_flow]
    type = AssociativePlasticFlow
  []
  [hardening_flow]
    type = AssociativeIsotropicPlasticHardening
  []
  [flow_rate]
    type = PerzynaPlasticFlowRate
    reference_stress = 200
    exponent = 3
  []

  # X1 saturates early and rounds the knee; X2 sets the slope at larger strain.
  [fast]
    type = ChabochePlasticHardening
    back_stress = 'X1'
    C = 45000
    g = 550
    A = 1e-9
    a = 2
  []
  [slow]
    type = ChabochePlasticHardening
    back_stress = 'X2'
    C = 4500
    g = 35
    A = 1e-10
    a = 2
  []

  # Backward Euler turns each rate into a residual.
  [step_plastic_strain]
    type = SR2BackwardEulerTimeIntegration
    variable = 'plastic_strain'
  []
  [step_hardening]
    type = ScalarBackwardEulerTimeIntegration
    variable = 'equivalent_plastic_strain'
  []
  [step_X1]
    type = SR2BackwardEulerTimeIntegration
    variable = 'X1'
  []
  [step_X2]
    type = SR2BackwardEulerTimeIntegration
    variable = 'X2'
  []
  [equations]
    type = ComposedModel
    models = 'elastic_strain elasticity hardening surface normality flow_rate plastic_flow
              hardening_flow fast slow step_plastic_strain step_hardening step_X1 step_X2'
  []

  # Solve for the internal variables, then report the stress.
  [predictor]
    type = ConstantExtrapolationPredictor
    unknowns_SR2 = 'plastic_strain X1 X2'
    unknowns_Scalar = 'equivalent_plastic_strain'
  []
  [update]
    type = ImplicitUpdate
    equation_system = 'system'
    solver = 'newton'
    predictor = 'predictor'
  []
  [model]
    type = ComposedModel
    models = 'update elastic_strain elasticity'
    additional_outputs = 'plastic_strain equivalent_plastic_strain X1 X2'
  []
[]

[EquationSystems]
  [system]
    type = NonlinearSystem
    model = 'equations'
    unknowns = 'plastic_strain equivalent_plastic_strain X1 X2'
  []
[]

[Solvers]
  [newton]
    type = Newton
    linear_solver = 'lu'
  []
  [lu]
    type = DenseLU
  []
[]

[Tensors]
  [times]
    type = Python
    expr = 'Scalar(torch.linspace(0, 48, 81))'
  []
  [strains]
    type = Python
    expr = 'SR2.fill(6e-3, -3e-3, -3e-3) * Scalar(torch.sin(times.data * torch.pi / 12))'
  []
[]

[Drivers]
  [driver]
    type = TransientDriver
    model = 'model'
    prescribed_time = 'times'
    prescribed_SR2_names = 'strain'
    prescribed_SR2_values = 'strains'
  []
[]
