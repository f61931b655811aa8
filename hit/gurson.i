# Gurson-Tvergaard-Needleman plasticity, for a cast aluminium alloy with 2 % of voids (MPa).
# A stretch that adds volume makes the voids grow and the material soften.

[Models]
  [elastic_strain]
    type = SR2LinearCombination
    from = 'strain plastic_strain'
    to = 'elastic_strain'
    weights = '1 -1'
  []
  [elasticity]
    type = LinearIsotropicElasticity
    coefficients = '71000 0.33'
    coefficient_types = 'YOUNGS_MODULUS POISSONS_RATIO'
    strain = 'elastic_strain'
    stress = 'stress'
  []

  # Voids make the yield surface depend on pressure.
  [hardening]
    type = VoceIsotropicHardening
    saturated_hardening = 90
    saturation_rate = 12
  []
  [von_mises]
    type = SR2Invariant
    invariant_type = 'VONMISES'
    tensor = 'stress'
    invariant = 'flow_invariant'
  []
  [trace]
    type = SR2Invariant
    invariant_type = 'I1'
    tensor = 'stress'
    invariant = 'poro_invariant'
  []
  [yield_function]
    type = GTNYieldFunction
    yield_stress = 190
    q1 = 1.5
    q2 = 1
    q3 = 2.25
    isotropic_hardening = 'isotropic_hardening'
  []
  [surface]
    type = ComposedModel
    models = 'von_mises trace yield_function'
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

  # The matrix keeps its volume, so all plastic dilation goes into the voids.
  [void_growth]
    type = GursonCavitation
  []

  # Either f = 0 and the material flows, or f < 0 and it does not.
  [consistency]
    type = MinMapComplementarity
    a = 'yield_function'
    a_inequality = 'LE'
    b = 'flow_rate'
    b_inequality = 'GE'
    complementarity = 'flow_rate_residual'
  []
  [step_plastic_strain]
    type = SR2BackwardEulerTimeIntegration
    variable = 'plastic_strain'
  []
  [step_hardening]
    type = ScalarBackwardEulerTimeIntegration
    variable = 'equivalent_plastic_strain'
  []
  [step_voids]
    type = ScalarBackwardEulerTimeIntegration
    variable = 'void_fraction'
  []
  [equations]
    type = ComposedModel
    models = 'elastic_strain elasticity hardening surface normality consistency plastic_flow
              hardening_flow void_growth step_plastic_strain step_hardening step_voids'
  []

  # The return map, then the stress.
  [predictor]
    type = ConstantExtrapolationPredictor
    unknowns_SR2 = 'plastic_strain'
    unknowns_Scalar = 'equivalent_plastic_strain void_fraction flow_rate'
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
    additional_outputs = 'plastic_strain equivalent_plastic_strain void_fraction'
    [initial] void_fraction = 0.02 []
  []
[]

[EquationSystems]
  [system]
    type = NonlinearSystem
    model = 'equations'
    unknowns = 'plastic_strain equivalent_plastic_strain void_fraction flow_rate'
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
    expr = 'Scalar(torch.linspace(0, 1, 51))'
  []
  [strains]
    type = Python
    expr = 'SR2.fill(0.04, -0.01, -0.01) * times'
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
