! Returns 4214 only if the region ran on a device, which has a copy of its own of `input`.
integer function NAME_run() bind(c)
  interface
    integer function triple(x) bind(c)
      !$omp declare target
      integer, value :: x
    end function
  end interface
  integer :: input, output

  input = 14
  !$omp target map(to: input) map(from: output)
  output = triple(input)
  input = 0
  !$omp end target
  NAME_run = 100 * output + input
end function
