<routes>
    <vType id="car"/>
    <vType id="lorry" vClass="truck" maxSpeed="15"/>
    <vType id="shuttle"/>
    <route id="through" edges="approach roadworks"/>
    <flow id="car" type="car" route="through" probability="0.3" departLane="random" departSpeed="max"/>
    <flow id="lorry" type="lorry" route="through" probability="0.05" departSpeed="max"/>
    <flow id="shuttle" type="shuttle" route="through" probability="0.15" departLane="random" departSpeed="max"/>
</routes>
