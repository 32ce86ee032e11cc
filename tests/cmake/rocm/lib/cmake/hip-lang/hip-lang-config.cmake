# Stands in for ROCm's package: CMake's HIP language gets the recorder as its runtime.
add_library(hip-lang::device INTERFACE IMPORTED)
set_target_properties(hip-lang::device PROPERTIES
  INTERFACE_LINK_OPTIONS "$<$<LINK_LANGUAGE:HIP>:--hip-link>"
  INTERFACE_LINK_LIBRARIES "$ENV{RECORDER}")
set(_CMAKE_HIP_DEVICE_RUNTIME_TARGET hip-lang::device)
