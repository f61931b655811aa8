# A Chaboche stainless steel between 20 and 600 C, in textbook conventions (MPa, s).
# It goes through one uniaxial cycle of 0.6 % strain amplitude at 550 C.
[Models]
  [model]
    type = InelasticMaterial
    temperatures = '20 300 600'
    E = '195000 175000 150000'
    nu = 0.29
    yield_stress = '190 125 100'
    [voce]    Q = '50 60 70'  b = 8 []
    [X1]      type = ArmstrongFrederick  C = '60000 52000 45000'  gamma = 670 []
    [X2]      type = ArmstrongFrederick  C = '6000 5200 4500'     gamma = 43 []
    [norton]  K = '150 200 260'  n = 3 []
  []
[]

[Drivers]
  [driver]
    type = CyclicTest  model = model
    amplitude = 0.006  duration = 24  cycles = 1  steps = 40
    prescribed_Scalar_names = temperature  prescribed_Scalar_values = 550
  []
[]
