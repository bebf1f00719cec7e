cmake_minimum_required(VERSION 3.18...3.30)
project(vtasim LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# Each package keeps its hot loops beside its Python. tsim's C++ is built with the RTL instead.
set(sources "")
foreach(package _native check timing fsim compiler graph)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS "vtasim/${package}/*.cpp")
  list(APPEND sources ${found})
endforeach()

nanobind_add_module(core NOMINSIZE ${sources})
target_include_directories(core PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
if(NOT MSVC)
  target_compile_options(core PRIVATE -Wall -Wextra)
endif()
install(TARGETS core LIBRARY DESTINATION vtasim/_native)
if(NOT SKBUILD_STATE STREQUAL "editable")  # A checkout reads these folders itself.
  install(DIRECTORY hw/rtl DESTINATION vtasim/tsim)
  install(DIRECTORY tuning DESTINATION vtasim/schedules
          FILES_MATCHING PATTERN "*.toml" PATTERN "*.jsonl")
endif()
