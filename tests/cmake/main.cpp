#include "waves.h"

#ifdef PRIVATE_TO_SOLVER
#error a private requirement has leaked
#endif

int main() {
  for (int step = 0; step < WAVES_STEPS; ++step) advance();
  smooth();
}
