foreach(name clock faults)
    add_library(mock_${name} SHARED mock_${name}.c)
    # They are loaded into programs that have no sanitizer's runtime.
    target_compile_options(mock_${name} PRIVATE -fno-sanitize=all)
    target_link_options(mock_${name} PRIVATE -fno-sanitize=all)
endforeach()

find_library(CMOCKA_LIBRARY cmocka REQUIRED)
add_executable(verify_unit unit.c)
target_compile_definitions(verify_unit PRIVATE TEST_TOOLKIT="${CMAKE_CURRENT_SOURCE_DIR}/toolkit")
target_link_libraries(verify_unit PRIVATE tutti_tune ${CMOCKA_LIBRARY})

if(TUTTI_SANITIZE STREQUAL thread)
    return()
endif()
add_test(NAME verify.unit COMMAND verify_unit)
add_python_tests(verify virtual tune real gpu)
set_tests_properties(verify.real verify.gpu PROPERTIES SKIP_REGULAR_EXPRESSION "OK \\(skipped")
