# cmake -B build && cmake --build build && build/ratings
cmake_minimum_required(VERSION 3.16)
project(Ratings CXX)
find_package(Flotilla REQUIRED)
add_executable(ratings ratings.cc)
target_link_libraries(ratings PRIVATE Flotilla::flotilla)
