[Models]
  [norton]
    type = HandMadeNorton
    drag = 100
    exponent = 3
  []
[]
