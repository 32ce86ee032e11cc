# The rdc flags reach users in each of the ways that projects spell them.
add_library(rdc INTERFACE)
target_compile_options(rdc INTERFACE $<$<COMPILE_LANGUAGE:HIP>:-fgpu-rdc>)
target_link_options(rdc INTERFACE "SHELL:-fgpu-rdc --hip-link" LINKER:--sort-common)

add_library(report STATIC report.cpp)
target_compile_definitions(report INTERFACE PRIVATE_TO_SOLVER)

add_library(physics OBJECT physics.hip)
target_link_libraries(physics PUBLIC rdc)

add_library(solver STATIC advance.hip smooth.hip)
add_library(waves::solver ALIAS solver)
target_include_directories(solver PUBLIC include)
target_link_libraries(solver PUBLIC rdc PRIVATE report -fgpu-rdc)
target_link_options(solver INTERFACE $<$<LINK_LANGUAGE:HIP>:-fgpu-rdc>)
