integer function triple(x) bind(c)
  !$omp declare target
  integer, value :: x
  triple = 3 * x
end function
