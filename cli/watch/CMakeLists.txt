add_library(tutti_watch STATIC deaths.c folder.c host.c stacks.c watcher.c)
target_link_libraries(tutti_watch PUBLIC tutti_report PRIVATE tutti_launcher)
