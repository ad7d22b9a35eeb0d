from examples.basics.classifier import main

main()
