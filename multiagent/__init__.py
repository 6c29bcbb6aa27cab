"""Teams of policies, imported as `hrl.multiagent`: independent or shared, with local or central
critics. The modules named after algorithms hold the public classes."""
