add_library(emu_machine STATIC identity.cpp machine.cpp page_sizes.cpp settings.cpp)
