add_library(test_reference STATIC arithmetic.c)
target_include_directories(test_reference PUBLIC .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_reference PUBLIC m)
# It is where the tests spend their time, and it has no state for threads to race on.
target_compile_options(test_reference PRIVATE -O2 -fno-sanitize=thread,address)
