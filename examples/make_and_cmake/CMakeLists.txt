# cmake -B out && cmake --build out && out/from_c && out/from_cpp
# In a checkout with nothing installed: cmake -B out -DKATHPY="env;PYTHONPATH=$PWD/../..;python3;-m;kathpy"
cmake_minimum_required(VERSION 3.20)
project(kathpy_example C CXX)

set(KATHPY kathpy CACHE STRING "The kathpy command, as a list of words")

# A static library NAME with the kernels of SOURCE and the header NAME.h. Further arguments are kathpy's flags.
function(add_triton_library NAME SOURCE)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${NAME})
  add_custom_command(
    OUTPUT ${stem}.o ${stem}.h
    COMMAND ${KATHPY} ${ARGN} ${CMAKE_CURRENT_SOURCE_DIR}/${SOURCE} -o ${stem}.o --header ${stem}.h -MD
    DEPENDS ${SOURCE}
    DEPFILE ${stem}.d
    VERBATIM)
  add_library(${NAME} STATIC ${stem}.o ${stem}.h)
  set_target_properties(${NAME} PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(${NAME} INTERFACE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

add_triton_library(kernels kernels.py --cpu)

add_executable(from_c main.c)
target_link_libraries(from_c kernels)

add_executable(from_cpp main.cpp)
target_link_libraries(from_cpp kernels)
