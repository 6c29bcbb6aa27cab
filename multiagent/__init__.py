"""Teams of policies, imported as `hrl.multiagent`: independent or shared, with local or central
critics. `td3` and `sac` hold the public classes."""
