cmake_minimum_required(VERSION 3.25)
project(library LANGUAGES CXX CUDA)

execute_process(COMMAND git rev-parse HEAD WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE commit)
message(STATUS "Commit ${commit}")

add_library(library OBJECT reduce.cu scan.cu)
target_include_directories(library PRIVATE include)
target_compile_features(library PRIVATE cuda_std_17)
