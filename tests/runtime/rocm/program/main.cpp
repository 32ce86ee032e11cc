// Plain C++, as the application of a relinked library is.
#include <cstdio>

extern "C" int hipRuntimeGetVersion(int *version);
void check_calls();
void check_variables();
void check_printing();

int main() {
  int version;
  if (hipRuntimeGetVersion(&version) != 0) return 1;
  std::printf("HIP %d.%d.%d\n", version / 10000000, version / 100000 % 100, version % 100000);
  check_calls();
  check_variables();
  check_printing();
}
