add_library(tutti_launcher STATIC endpoint.c launcher.c pmi.c pmix.c store.c variables.c)
target_link_libraries(tutti_launcher PUBLIC tutti_net)
