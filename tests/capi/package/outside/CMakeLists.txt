# A project that knows gradfuse only as it is installed.
cmake_minimum_required(VERSION 3.20)
project(outside C)
find_package(gradfuse 0.1 REQUIRED)
add_executable(outside outside.c)
target_link_libraries(outside PRIVATE gradfuse::gradfuse)
