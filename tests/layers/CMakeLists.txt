if(NOT TUTTI_SANITIZE)
    add_python_tests(layers)
endif()
