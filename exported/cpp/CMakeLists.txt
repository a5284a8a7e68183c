cmake_minimum_required(VERSION 3.18)
project(predict CXX)

find_package(nlohmann_json REQUIRED)
find_package(OpenCV REQUIRED core imgcodecs imgproc)
# onnxruntime's own archives and conda-forge lay the headers out differently.
find_path(ORT_HEADERS onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
find_library(ORT_LIBRARY onnxruntime REQUIRED)

add_executable(predict predict.cpp)
target_compile_features(predict PRIVATE cxx_std_17)
target_include_directories(predict PRIVATE ${ORT_HEADERS})
# conda-forge's libraries need the newer C++ runtime in the same directory.
get_filename_component(ORT_LIBRARY_DIRECTORY ${ORT_LIBRARY} DIRECTORY)
target_link_directories(predict PRIVATE ${ORT_LIBRARY_DIRECTORY})
target_link_libraries(predict PRIVATE ${ORT_LIBRARY} ${OpenCV_LIBS} nlohmann_json::nlohmann_json)
