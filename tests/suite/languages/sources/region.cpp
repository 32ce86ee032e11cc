extern "C" int printf(const char *, ...);

#pragma omp declare target
int bar();
int NAME_constructed();
int NAME_variable = 10;
#pragma omp end declare target

extern "C" int NAME_run() {
  int before = 0, after = 0, constructed = 0, sum = 0;
  // The device has a copy of its own, so a fall back to the host would see 20 too early.
  NAME_variable = 20;
#pragma omp target map(from : before, constructed)
  before = NAME_variable, constructed = NAME_constructed();
#pragma omp target update to(NAME_variable)
#pragma omp target map(from : after)
  after = NAME_variable++;
#pragma omp target update from(NAME_variable)
#pragma omp target teams distribute parallel for reduction(+ : sum) map(tofrom : sum) num_teams(1) thread_limit(2)
  for (int i = 0; i < 4; ++i) sum += bar();
  printf("NAME: variable %d %d %d, constructed %d\n", before, after, NAME_variable, constructed);
  return sum / 4;
}
