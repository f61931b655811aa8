// Prints the stress after one increment, whose six strains are the arguments.
#include <cstdio>
#include <cstdlib>

// Intel Fortran's name for it on Windows.
extern "C" void umat(...);

int main(int, char** argv) {
  double stress[6] = {}, state[64] = {}, tangent[36], spare[6] = {}, zeros[9] = {}, change[6];
  double time[2] = {1, 1}, eye[9] = {1, 0, 0, 0, 1, 0, 0, 0, 1}, pnewdt = 1;
  int none = 0, one = 1, three = 3, six = 6, states = 64;
  for (int i = 0; i < 6; ++i)
    change[i] = std::atof(argv[1 + i]);
  umat(stress, state, tangent, spare, spare, spare, spare, spare, spare, spare, zeros, change, time,
       time, zeros, zeros, zeros, zeros, "ANY", &three, &three, &six, &states, zeros, &none, zeros,
       eye, &pnewdt, eye, eye, eye, &one, &one, &one, &one, &one, &one);
  for (double x : stress)
    std::printf("%.17g\n", x);
}
