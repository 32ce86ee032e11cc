# For find_package(Fatsaw).
include("${CMAKE_CURRENT_LIST_DIR}/Fatsaw.cmake")
