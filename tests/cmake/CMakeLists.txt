cmake_minimum_required(VERSION 3.21)
project(waves CXX HIP)
find_package(Fatsaw REQUIRED)
enable_testing()

add_subdirectory(libraries)
# Each kernel gets a piece of its own, though it is tiny.
fatsaw_relink(waves LIBRARIES waves::solver physics OPTIONS --piece-size 1)
# Given after the call, and still carried over.
target_compile_definitions(solver INTERFACE WAVES_STEPS=2)

add_executable(program main.cpp)
target_link_libraries(program PRIVATE waves)

fatsaw_verify(program NO_RDC REQUIRE_TARGETS gfx90a)
fatsaw_verify(waves NAME other-gpu REQUIRE_TARGETS gfx90a gfx1100)
install(TARGETS waves DESTINATION lib)
